"""Audio encoders, their heads, and Whisper."""
