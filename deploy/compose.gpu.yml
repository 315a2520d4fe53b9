# Gives the worker one NVIDIA GPU:   docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up -d
services:
  worker:
    environment:
      SCTNODE_DEVICE: cuda # fail, and not fall back on the CPU, if the GPU is missing
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
