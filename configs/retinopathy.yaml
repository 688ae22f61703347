# Five ordered grades of diabetic retinopathy. Give it to `detect prepare`.
# For other class names: --negative 0 --set 'class_order=[0, 1, 2, 3, 4]'
class_order: [No_DR, Mild, Moderate, Severe, Proliferate_DR]
negative: No_DR
size: 224
colour: rgb
normalize: backbone        # or dataset (the training set's means), or image (each image's own)
