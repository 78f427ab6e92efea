"""One file a revision. They only go forward: to go back, restore a backup."""
