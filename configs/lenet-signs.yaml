# LeNet-5 for traffic signs. Rare classes are drawn as often as common ones, each time changed anew.
size: 32
resize: stretch
colour: rgb                # or grey, or hsv
equalize: true             # contrast equalisation (CLAHE)
normalize: dataset         # zero-centred, and divided by the standard deviation
backbone: lenet
dropout: 0.3
rotate: 12
shift: 0.1
zoom: 0.15
perspective: 0.08
contrast: 0.2
gamma: 0
flip: false                # a mirrored sign is another sign
batch_size: 32
learning_rate: 0.002
precision: fp32
epochs: 60
monitor: loss
patience: 60
