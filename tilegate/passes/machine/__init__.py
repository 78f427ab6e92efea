"""Passes that give a program its cores, addresses and flags."""
