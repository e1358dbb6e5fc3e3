"""Mutual TLS: the cluster's authority, the credentials that it issues, and who a peer is."""
