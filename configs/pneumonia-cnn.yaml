# A small CNN for chest X-rays in train/ and test/ class folders. Give it to `detect prepare`.
fractions: [0.65, 0.2, 0.15]  # with a test folder, that is untouched and a fifth of the rest validates
size: 224
resize: stretch
interpolation: bilinear
colour: rgb
normalize: none            # values stay in [0, 1]
backbone: small-cnn
dropout: 0.5
rotate: 15
shift: 0.1
zoom: 0.1
flip: true
contrast: 0
gamma: 0
flip_average: false
batch_size: 32
weight_decay: 0
epochs: 20
monitor: loss
patience: 5
