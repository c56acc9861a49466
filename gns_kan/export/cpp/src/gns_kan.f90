! gns_kan.h for Fortran. Arrays are (dim, count), and strings end in c_null_char. Link the CMake target gns_kan::fortran.
module gns_kan
  use, intrinsic :: iso_c_binding
  implicit none

  type, bind(c) :: gns_kan_description
    integer(c_int) :: dim, history, material_features
    real(c_double) :: radius, dt, spacing, bounds(2, 3)
    integer(c_int) :: frames_per_step
  end type

  interface
    integer(c_int) function gns_kan_open(path, device, simulator) bind(c)
      import
      character(kind=c_char), intent(in) :: path(*), device(*)
      type(c_ptr), intent(out) :: simulator
    end function
    subroutine gns_kan_close(simulator) bind(c)
      import
      type(c_ptr), value :: simulator
    end subroutine
    integer(c_int) function gns_kan_describe(simulator, description) bind(c)
      import
      type(c_ptr), value :: simulator
      type(gns_kan_description), intent(out) :: description
    end function
    integer(c_int) function gns_kan_set_bounds(simulator, bounds) bind(c)
      import
      type(c_ptr), value :: simulator
      real(c_double), intent(in) :: bounds(*)
    end function
    integer(c_int) function gns_kan_set_particles(simulator, count, types, material) bind(c)
      import
      type(c_ptr), value :: simulator
      integer(c_int64_t), value :: count
      integer(c_int), intent(in) :: types(*)
      real(c_double), intent(in), optional :: material(*)
    end function
    integer(c_int) function gns_kan_push(simulator, positions) bind(c)
      import
      type(c_ptr), value :: simulator
      real(c_double), intent(in) :: positions(*)
    end function
    integer(c_int) function gns_kan_step(simulator, positions, prescribed) bind(c)
      import
      type(c_ptr), value :: simulator
      real(c_double), intent(out) :: positions(*)
      real(c_double), intent(in), optional :: prescribed(*)
    end function
    integer(c_int) function gns_kan_step_on_pairs(simulator, pair_count, pairs, positions, prescribed) bind(c)
      import
      type(c_ptr), value :: simulator
      integer(c_int64_t), value :: pair_count
      integer(c_int64_t), intent(in) :: pairs(*)  ! particles are numbered from 0
      real(c_double), intent(out) :: positions(*)
      real(c_double), intent(in), optional :: prescribed(*)
    end function
    integer(c_int) function gns_kan_velocities(simulator, velocities) bind(c)
      import
      type(c_ptr), value :: simulator
      real(c_double), intent(out) :: velocities(*)
    end function
    integer(c_int) function gns_kan_field_width(simulator, name, width) bind(c)
      import
      type(c_ptr), value :: simulator
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int), intent(out) :: width
    end function
    integer(c_int) function gns_kan_field(simulator, name, values) bind(c)
      import
      type(c_ptr), value :: simulator
      character(kind=c_char), intent(in) :: name(*)
      real(c_double), intent(out) :: values(*)
    end function
  end interface

contains

  function gns_kan_error() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer :: letters(:)
    interface
      type(c_ptr) function last_error() bind(c, name="gns_kan_error")
        import
      end function
      integer(c_size_t) function strlen(text) bind(c)
        import
        type(c_ptr), value :: text
      end function
    end interface
    call c_f_pointer(last_error(), letters, [strlen(last_error())])
    allocate(character(size(letters)) :: message)
    message = transfer(letters, message)
  end function

end module
