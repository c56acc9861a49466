/* The C interface to gns_kan::Simulator, which simulator.hpp describes. Link the CMake target gns_kan::c.
 * Each function that returns int gives 0, or else 1 and leaves the cause in gns_kan_error(). */
#ifndef GNS_KAN_H
#define GNS_KAN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct gns_kan_simulator gns_kan_simulator;

typedef struct {
  int dim, history, material_features;
  double radius, dt, spacing;
  double bounds[3][2];
  int frames_per_step;
} gns_kan_description;

int gns_kan_open(const char* path, const char* device, gns_kan_simulator** simulator);
void gns_kan_close(gns_kan_simulator* simulator);
/* The last failure on this thread. */
const char* gns_kan_error(void);

int gns_kan_describe(gns_kan_simulator* simulator, gns_kan_description* description);
/* bounds [dim][2] */
int gns_kan_set_bounds(gns_kan_simulator* simulator, const double* bounds);
/* types [count]; material [count][material_features], or NULL if there are none */
int gns_kan_set_particles(gns_kan_simulator* simulator, int64_t count, const int* types, const double* material);
/* positions [count][dim] */
int gns_kan_push(gns_kan_simulator* simulator, const double* positions);
/* Writes positions [count][dim]. prescribed has that shape too, or is NULL. */
int gns_kan_step(gns_kan_simulator* simulator, double* positions, const double* prescribed);
/* pairs [pair_count][2], with particles numbered from 0 */
int gns_kan_step_on_pairs(gns_kan_simulator* simulator, int64_t pair_count, const int64_t* pairs, double* positions,
                          const double* prescribed);
/* Writes velocities [count][dim]. */
int gns_kan_velocities(gns_kan_simulator* simulator, double* velocities);
/* Writes how many values the field `name` has for each particle, or 0 if the model does not predict it. */
int gns_kan_field_width(gns_kan_simulator* simulator, const char* name, int* width);
/* Writes values [count][width] of that field, as the last step predicted them. */
int gns_kan_field(gns_kan_simulator* simulator, const char* name, double* values);

#ifdef __cplusplus
}
#endif
#endif
