"""LoRA adapters: several are served beside the base model, and share its batches."""
