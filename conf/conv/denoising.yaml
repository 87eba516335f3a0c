name: denoising
kind: denoising
