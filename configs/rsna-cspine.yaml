# RSNA 2022 cervical-spine fractures, as downloaded:
#   detect prepare FOLDER --config rsna-cspine --out DATASET
subfolder: train_images
label_files: [train_bounding_boxes.csv, train.csv]
group: '([^/]+)/[^/]+$'       # the study's folder
slice_numbers: file           # slice_number 133 is 133.dcm
finding: fracture
class_columns: [C1, C2, C3, C4, C5, C6, C7]
challenge: rsna-cspine        # predict writes submission.csv, and compare gives its log loss
fully_boxed_patients: true    # other slices of a study with boxes are negative
windows: [bone]
size: 256
negatives_per_positive: 3

# For the protocol of earlier work on this data, add:
#   --set 'keep_size=[512, 512]' --set intensity=minmax --set fixed_negatives=3 --set slices=1
