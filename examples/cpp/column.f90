! A column of sand collapses, from Fortran: column_fortran simulator.pt. The model is `pretrained`, or one like it.
program column
  use gns_kan
  implicit none
  integer, parameter :: wide = 12, count = wide * 24
  type(c_ptr) :: simulator
  type(gns_kan_description) :: about
  character(4096) :: path
  real(c_double) :: x(2, count), pressure(count)
  integer(c_int) :: width
  integer :: k

  call get_command_argument(1, path)
  call check(gns_kan_open(trim(path) // c_null_char, "cpu" // c_null_char, simulator))
  call check(gns_kan_describe(simulator, about))
  if (about%dim /= 2 .or. about%material_features /= 1) stop "this example needs a 2D model with one material feature"

  do k = 0, count - 1
    x(:, k + 1) = ([mod(k, wide), k / wide] + 0.5d0) * about%spacing
  end do
  call check(gns_kan_set_particles(simulator, int(count, c_int64_t), spread(6, 1, count), spread(0.6d0, 1, count)))
  do k = 1, about%history
    call check(gns_kan_push(simulator, x))
  end do
  do k = 1, 100
    call check(gns_kan_step(simulator, x))
  end do
  call check(gns_kan_field_width(simulator, "pressure" // c_null_char, width))
  if (width == 1) then  ! the model was trained on data with --output_fields pressure
    call check(gns_kan_field(simulator, "pressure" // c_null_char, pressure))
    print "(a, g0.6)", "The mean pressure is ", sum(pressure) / count
  end if
  print "(a, f8.6)", "The centre of mass is at x = ", sum(x(1, :)) / count
  call gns_kan_close(simulator)

contains

  subroutine check(failed)
    integer(c_int), intent(in) :: failed
    if (failed == 0) return
    write (0, "(2a)") "error: ", gns_kan_error()
    stop 1
  end subroutine

end program
