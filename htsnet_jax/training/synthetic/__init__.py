"""One-class training: learns from synthetic anomalies, made out of normal footage."""
