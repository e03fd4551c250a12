"""``python -m livetrain``."""

from livetrain._cli import main

if __name__ == "__main__":
    main()
