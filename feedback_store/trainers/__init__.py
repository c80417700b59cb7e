"""Where replays go. Trainers know nothing of the database."""
