# torchvision's 13 convolutions with batch norm, and one linear layer. arch=vgg16 is the plain one.
name: vgg16
source: torchvision
arch: vgg16_bn
