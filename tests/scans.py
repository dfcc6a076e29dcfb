"""Medical files that tests make for themselves."""

import nibabel
import numpy as np
import pydicom
from helpers import noise
from pydicom import uid

STORED = noise((8, 10), dtype=np.uint16, high=4096)
VOLUME = noise((6, 8, 10), dtype=np.uint16, high=4096)


def dicom(path, pixels=STORED, photometric="MONOCHROME2", syntax=None, bits=12, **header):
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.SOPClassUID, file.PatientName, file.PatientID = uid.CTImageStorage, "Secret^Name", "secret-id"
    file.set_pixel_data(pixels, photometric, 8 if pixels.dtype == np.uint8 else bits)
    file.update(header)
    if syntax:
        file.compress(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)


def series(folder, volume=VOLUME, heights=range(0, 18, 3), prefix="", **header):
    """Axial slices whose names are out of order."""
    header = {"SeriesInstanceUID": uid.generate_uid(), "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]} | header
    for pixels, height, name in zip(volume, heights, "cafbed", strict=False):
        dicom(folder / (prefix + name), pixels, ImagePositionPatient=[0, 0, height], PixelSpacing=[1, 2], **header)
    return header


def nifti(path, voxels, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine), path)
