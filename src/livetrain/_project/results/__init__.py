"""What a model makes of the images: previews, counts and exports."""
