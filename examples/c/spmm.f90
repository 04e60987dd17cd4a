! The kernel in examples/spmm.sparse, from Fortran. docs/c.md says how to build it.
program multiply
    use, intrinsic :: iso_c_binding
    implicit none

    ! These repeat the structs and the prototype in spmm.h. The function's full name ends in a hash of its signature,
    ! so an object with another signature fails to link.
    type, bind(c) :: csr_f32
        integer(c_int64_t) :: shape(2), count
        type(c_ptr) :: positions, coordinates, values
        integer(c_int64_t) :: trusted = 0
        type(c_ptr) :: owner = c_null_ptr
    end type
    type, bind(c) :: dense_2d_f32
        integer(c_int64_t) :: shape(2)
        type(c_ptr) :: values
    end type
    interface
        integer(c_int) function spmm_call(a, x, y) bind(c, name="spmm_call_78fe1a547838")
            import
            type(csr_f32), intent(in) :: a
            type(dense_2d_f32) :: x, y
        end function
    end interface

    ! Positions and coordinates count from 0. The last index of a dense tensor varies fastest, so x(n, k) is x[k, n].
    integer(c_int32_t), target :: positions(3) = [0, 2, 3], columns(3) = [0, 2, 1]
    real(c_float), target :: values(3) = [1, 2, 3], x(2, 3) = reshape([1, 2, 3, 4, 5, 6], [2, 3]), y(2, 2)
    integer(c_int) :: status

    status = spmm_call(csr_f32([2, 3], 3, c_loc(positions), c_loc(columns), c_loc(values)), &
                       dense_2d_f32([3, 2], c_loc(x)), dense_2d_f32([2, 2], c_loc(y)))
    if (status /= 0) error stop "spmm failed"
    print "(2f6.1)", y
end program
