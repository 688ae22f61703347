"""The viewer that all three pages share. Python says what there is to see; script/ shows it."""
