---
image: gpuyard-node:test
offline: true
