"""The mixture in which every unit has its own matrix, with beta or Dirichlet rows."""
