"""Working through files one by one, so that a bad one does not end the batch."""

from pathlib import Path

from livetrain._control import BadInput, Message


def describe_problem(file: Path, error: Exception) -> str:
    """Say why a file is left out, with its name."""
    if isinstance(error, BadInput):
        return str(error) if str(file) in str(error) else Message(f"{file}:", error)
    if is_out_of_memory(error):
        return f"There is not enough memory for {file}. Close other programs, or crop it."
    return f"{file} failed ({type(error).__name__}: {error}). Check it, or save it as OME-TIFF."


def is_out_of_memory(error: Exception) -> bool:
    """Whether an allocation failed. torch says so in a RuntimeError."""
    signs = "can't allocate memory", "out of memory"
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)
