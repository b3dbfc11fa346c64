train: images
val: images
names:
  0: Möwe
  1: parcel
