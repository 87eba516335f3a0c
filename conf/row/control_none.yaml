# @package _global_
# Clean training images and untreated test images, as in the DDC paper.
{}
