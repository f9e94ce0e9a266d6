"""What `gpuyard monitor` shows. It only reads."""
