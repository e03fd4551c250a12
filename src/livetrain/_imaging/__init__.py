"""Images and labels: files, axes, pairing, normalisation, tiles and the sample. No torch."""
