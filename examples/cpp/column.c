/* A column of sand collapses, from C: column_c simulator.pt. The model is `pretrained`, or one like it. */
#include <gns_kan/gns_kan.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDE = 12, COUNT = WIDE * 24 };

static void check(int failed) {
  if (!failed) return;
  fprintf(stderr, "error: %s\n", gns_kan_error());
  exit(1);
}

int main(int argc, char** argv) {
  gns_kan_simulator* simulator;
  gns_kan_description about;
  check(gns_kan_open(argc > 1 ? argv[1] : "simulator.pt", "cpu", &simulator));
  check(gns_kan_describe(simulator, &about));
  if (about.dim != 2 || about.material_features != 1) {
    fputs("error: this example needs a 2D model with one material feature\n", stderr);
    return 1;
  }

  int types[COUNT];
  double friction[COUNT], x[COUNT][2], middle = 0;
  for (int k = 0; k < COUNT; ++k) {
    types[k] = 6;
    friction[k] = 0.6;
    x[k][0] = (k % WIDE + 0.5) * about.spacing;
    x[k][1] = (k / WIDE + 0.5) * about.spacing;
  }
  check(gns_kan_set_particles(simulator, COUNT, types, friction));
  for (int frame = 0; frame < about.history; ++frame) check(gns_kan_push(simulator, x[0]));
  for (int step = 0; step < 100; ++step) check(gns_kan_step(simulator, x[0], NULL));

  int width;
  check(gns_kan_field_width(simulator, "pressure", &width));
  if (width == 1) { /* the model was trained on data with --output_fields pressure */
    double pressure[COUNT], mean = 0;
    check(gns_kan_field(simulator, "pressure", pressure));
    for (int k = 0; k < COUNT; ++k) mean += pressure[k] / COUNT;
    printf("The mean pressure is %.6g\n", mean);
  }

  for (int k = 0; k < COUNT; ++k) middle += x[k][0] / COUNT;
  printf("The centre of mass is at x = %.6f\n", middle);
  gns_kan_close(simulator);
}
