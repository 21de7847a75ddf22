# Writes the files of FOLDER to OUTPUT, as pairs of a name and a text for a C++ initialiser.
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
set(pairs "")
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} text)
  string(APPEND pairs "{\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${pairs}")
