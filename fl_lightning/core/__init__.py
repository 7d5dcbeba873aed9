"""What every layer uses: flat models, linear algebra, seeding, state, storage and errors."""
