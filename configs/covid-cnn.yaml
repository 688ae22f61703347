# Three blocks of convolution (32, 64, 128), batch norm, max-pooling and dropout 0.25, then dense 256,
# dropout 0.5 and one sigmoid output. Give it to `detect prepare`.
fractions: [0.65, 0.2, 0.15]
size: 224
resize: stretch
interpolation: bilinear
colour: rgb
normalize: none
backbone: batchnorm-cnn
dropout: 0.5
rotate: 15
shift: 0
zoom: 0.1
flip: true
contrast: 0
gamma: 0
flip_average: false
batch_size: 32
learning_rate: 0.00005     # the dense layer has 100,352 inputs, and its units die at the usual rate
weight_decay: 0
epochs: 20
monitor: loss
patience: 5
threshold: 0.5
