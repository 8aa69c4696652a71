"""Adding the ops that compute gradients."""
