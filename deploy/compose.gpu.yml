# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up
# Needs the NVIDIA Container Toolkit.
services:
  letterpress:
    build:
      args:
        TORCH_INDEX: https://pypi.org/simple # whose Linux builds of torch bring CUDA
    image: letterpress:local-cuda
    environment:
      LETTERPRESS_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: 1, capabilities: [gpu] }
