# Writes the files of FOLDER that match PATTERN to OUTPUT, as C++ pairs of a name and a text.
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/${PATTERN})
set(pairs "")
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} text)
  string(APPEND pairs "{\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${pairs}")
