target: candidates.py:thin_vgg
