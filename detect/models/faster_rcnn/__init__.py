"""A compact Faster R-CNN in which every shape is fixed: no loop over images, no wait for the device.

Shape letters: B images, G true boxes and I ignored regions (padded), A anchors, P proposals,
K classes, C channels. Boxes are x1, y1, x2, y2 in pixels of the model's input, and always float32.
"""
