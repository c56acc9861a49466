# The water column of Martin and Moyce (1952), of width a = 0.057 m, for the model water-2d. Run it with --seconds 0.3.
# dam_break_front.csv has the measured front x / a at the times t sqrt(2 g / a), as digitised in pypr/pysph (BSD).
bodies:
  water: {box: {x: [0, 0.057], y: [0, 0.114]}}
