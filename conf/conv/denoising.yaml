name: denoising
kind: denoising
after_training: null
