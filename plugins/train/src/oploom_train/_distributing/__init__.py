"""What training needs of several processes. oploom-mpi supplies the rest."""
