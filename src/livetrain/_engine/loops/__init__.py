"""What the training thread does: livetrain's own loop, or the user's."""
