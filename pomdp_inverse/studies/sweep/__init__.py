"""Every schedule as the designated one, at every belief."""
