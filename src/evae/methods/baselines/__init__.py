"""The methods that the EVAE is compared with."""
