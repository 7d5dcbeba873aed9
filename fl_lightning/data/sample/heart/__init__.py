"""Heart disease at four hospitals."""
