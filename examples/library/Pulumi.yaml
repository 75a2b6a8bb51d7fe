name: shop
description: Two clusters in one stack, with an application in each
runtime: python
