"""A run's folder: its flags in config.py, its lock and files in storage.py, and its checkpoints in folder.py."""
