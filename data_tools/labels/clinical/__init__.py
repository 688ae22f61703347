"""Labels that lie in the patient's space, or that name DICOM images by their UIDs."""
