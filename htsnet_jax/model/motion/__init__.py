"""The motion cue: optical flow, and the CNN that scores it."""
