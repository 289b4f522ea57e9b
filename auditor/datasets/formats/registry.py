"""The table of annotation formats."""

from auditor.datasets.formats import coco, csv_labels, cvat, dota, label_studio, labelme, open_images, voc, yolo_reader

READERS = (
    label_studio.READER,
    labelme.READER,
    coco.READER,
    cvat.READER,
    open_images.READER,
    csv_labels.READER,
    voc.READER,
    yolo_reader.READER,
    dota.READER,
)
"""The first reader that accepts a file reads it.

COCO accepts every `.json` file, CSV every `.csv` and `.tsv`, Pascal VOC every `.xml` and YOLO every `.yaml`, so that a
corrupt file gets a specific error. Another format with one of those suffixes must precede that reader.
"""
