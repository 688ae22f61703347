"""The RUN folder. Nothing in it is a pickle, and nothing names a patient or a user."""

from detect.run.description import Description
from detect.run.folder import EXPORT_FILE, RUN, Run

__all__ = ["EXPORT_FILE", "RUN", "Description", "Run"]
