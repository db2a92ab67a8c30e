"""Scenarios on a fleet that exists only in Postgres and on the bus, which `bench/fleet` plays."""
