"""The networks. registry.py lists each kind's specification, which is all that the rest of detect knows of it."""
