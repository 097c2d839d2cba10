"""The forms in which a report leaves Python."""
