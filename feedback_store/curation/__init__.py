"""An operator's changes to the history: excluding, including, resetting and erasing."""
