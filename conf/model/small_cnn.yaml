name: small_cnn
source: dendritic
arch: small_cnn
